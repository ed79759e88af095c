"""Times Rushlight beside its peers. README.md gives the method."""

import os

# These libraries report their use unless they find this when they are imported.
os.environ |= {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "NNCF_CI": "1",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "ORT_DISABLE_TELEMETRY": "1",
}
