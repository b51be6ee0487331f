# Everything that builds layerdiff, from conda-forge. See docs/install.md.
name: layerdiff
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.10,<3.15  # ONNX Runtime has no wheels for a later one.
  - pip
  - c-compiler
  - cxx-compiler
  - cmake>=3.21
  - ninja
  - eigen
  - gtest
  - hdf5
  - libhwy
  - nlohmann_json
  - xxhash
