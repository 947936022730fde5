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
  - cli11
  - dlpack
  # The Python package
  - python=3.12
  - pip
  - nanobind
  - scikit-build-core
  - numpy
  # Tests: a software Vulkan device, and the frameworks that judge our results
  - gtest
  - mesa-lavapipe
  - libvulkan-loader
  - vulkan-validation-layers
  - pytest
  - pytorch-cpu
  - transformers
  - safetensors
  - onnx
  - onnxscript
  - onnxruntime
  # Benchmarks
  - onednn
  - matplotlib-base
  # Lint
  - clang-format=21
  - clang-tools=21
  - ruff
  - mypy
