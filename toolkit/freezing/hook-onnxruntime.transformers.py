"""onnxruntime's debugging report imports these if they are installed, which would add gigabytes to an app."""

excludedimports = ["torch", "tensorflow", "transformers", "pkg_resources", "setuptools"]
