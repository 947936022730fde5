# What `./dev lint` and `./dev fuzz` add to the toolchain. From version 22 clang-tidy passes over
# system headers, and is much faster; it can't share an environment with the LLVM that Andon links.
name: andon-clang
channels:
  - conda-forge
dependencies:
  - clang-tools=22
  - clangxx=22
  - compiler-rt=22
  - sysroot_linux-64=2.28
  - libstdcxx-devel_linux-64=14
