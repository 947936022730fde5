# What ./dev gpus needs, beyond the toolchain, to build Mesa's stand-in for Intel's kernel driver.
name: andon-mesa
channels:
  - conda-forge
dependencies:
  - python=3.12
  - meson
  - mako
  - pyyaml
  - packaging
  - bison
  - flex
