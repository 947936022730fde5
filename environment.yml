# The toolchain that ./dev creates in .toolchain/.
name: andon
channels:
  - conda-forge
dependencies:
  # Build
  - gxx=14
  - gcc=14
  - sysroot_linux-64=2.28
  - cmake>=3.25
  - ninja
  - ccache
  - mold
  - pkg-config
  # The library
  - llvmdev=21
  - zlib
  - zstd
  - libxml2-devel
  - glslang>=16
  - spirv-tools
  - libvulkan-headers
  - vulkan-memory-allocator
  - spdlog
  - nlohmann_json
  - xxhash
  - libboost-headers
  - cli11
  - dlpack
  # Optional at run time: lays out the graph in a dump's page
  - graphviz
  # The Python package
  - python=3.12
  - pip
  - nanobind=2.12
  - scikit-build-core
  - numpy
  # Tests: a software Vulkan device, and the frameworks that judge our results
  - gtest
  - mesa-lavapipe=26.1
  - libvulkan-loader
  - vulkan-validation-layers
  - pytest
  - pytorch-cpu=2.10
  - transformers=5.17
  - safetensors
  - onnx=1.21
  - onnxscript
  - onnxruntime
  - llvmlite
  # Benchmarks
  - onednn
  - matplotlib-base
  # Lint
  - clang-format=21
  - ruff=0.16
  - mypy=1.20
  - pip:
      # PyTorch's OpInfo samples import this, and conda-forge doesn't have it.
      - expecttest
      # llama.cpp's own reader and writer, which judges the block formats.
      - gguf
      # An install renames the symbols of the libraries that it bundles, and the wheel is audited.
      - patchelf>=0.19
      - auditwheel
