import os

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # Or importing it asks the network for its version.
