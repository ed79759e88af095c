# The manual as a site, which scripts/site builds.
site_name: Rushlight
site_description: A compiler and runtime that makes PyTorch programs fast
site_dir: build-site
hooks: [scripts/site_pages.py]
watch: [README.md, python/rushlight]

nav:
  - Overview: index.md
  - Using it:
      - python.md
      - command-line.md
      - onnx.md
      - gpu.md
      - generation.md
      - models.md
      - serving.md
      - quantization.md
      - debugging.md
      - exporting.md
      - stablehlo.md
      - tosa.md
      - coming-from-torch-mlir-and-iree.md
      - deploying.md
      - distributed.md
  - Reference:
      - python-reference.md
      - ops.md
      - onnx-ops.md
      - numerics.md
      - model-coverage.md
      - control-flow.md
      - rush-files.md
      - limits.md
      - performance.md
      - CHANGELOG.md
  - Contributing:
      - CONTRIBUTING.md
      - architecture.md
      - generation-design.md
      - gpu-design.md
      - test/gpu/README.md
      - adding-an-op.md
      - bench/README.md
      - releasing.md
      - SECURITY.md
not_in_nav: /source/

# In a strict build, each of these is an error.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  # The site loads nothing from other hosts.
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: black
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: black

extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search:
      # Words are found within code too, as in `"freeze": True`.
      separator: '[^\w]+'
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            members_order: source
            group_by_category: false
            line_length: 100
            separate_signature: true
            show_if_no_docstring: true
            show_labels: false
            show_root_heading: true
            show_attribute_values: false
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true
            filters: ["!^_", "^__(call|getitem|iter|enter)__$"]
