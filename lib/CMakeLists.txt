# Each library may use only those that it links, which keeps dependencies pointing one way.
add_subdirectory(Support)
add_subdirectory(Runtime)
add_subdirectory(Ops)
add_subdirectory(Core)
add_subdirectory(Torch)
add_subdirectory(Trace)
add_subdirectory(Codegen)
add_subdirectory(Driver)
