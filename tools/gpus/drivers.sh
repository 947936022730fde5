# Puts Mesa's Vulkan drivers for AMD and Intel into $toolchain/gpus, with the no-op DRM shims on which
# they compile shaders without a GPU. ./dev sources it. It needs apt, but not root.
# shellcheck shell=bash disable=SC2154
drivers=$toolchain/gpus
driver_libraries=$drivers/root/usr/lib/x86_64-linux-gnu

# apt, with lists of its own for Debian 12 and its backports.
debian() {
  apt-get -qq -o "Dir::Etc::SourceList=$scratch/sources.list" -o Dir::Etc::SourceParts=- \
    -o "Dir::State::Lists=$scratch/lists" -o "Dir::Cache=$scratch/cache" \
    -o "APT::Sandbox::User=$(id -un)" -t bookworm-backports "$@"
}

read_debian_lists() {
  if [ -d "$scratch/lists" ]; then return; fi
  local mirror=${ANDON_DEBIAN_MIRROR:-} key='[signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]'
  command -v apt-get >/dev/null || fail "the drivers are Debian's, and fetching them needs apt"
  if [ -z "$mirror" ]; then
    mirror=$(apt-get update --print-uris | sed -n "s|^'\(.*/debian\)/dists/.*|\1|p" | sed -n 1p)
  fi
  [ -n "$mirror" ] || fail "apt has no Debian mirror; set ANDON_DEBIAN_MIRROR to one"
  mkdir -p "$scratch/lists/partial" "$scratch/cache"
  printf '%s\n' "deb $key $mirror bookworm main" "deb $key $mirror bookworm-backports main" \
    "deb-src $key $mirror bookworm-backports main" >"$scratch/sources.list"
  debian update
}

fetch_drivers() {
  say "fetching Mesa's drivers into $drivers"
  read_debian_lists
  debian download mesa-vulkan-drivers mesa-drm-shim libdrm2 libdrm-amdgpu1 libelf1 libexpat1 \
    libllvm15 libedit2 libz3-4 libxml2 libicu72 libffi8 libbsd0 libmd0 libwayland-client0 \
    libx11-xcb1 libxcb1 libxcb-{dri3-0,present0,randr0,shm0,sync1,xfixes0} libxshmfence1 \
    libxau6 libxdmcp6
  for package in ./*.deb; do dpkg-deb --extract "$package" root; done
  if [ -d root/lib ]; then cp -a root/lib root/usr; fi # Some packages still use /lib.
  rm -rf "$drivers/root"
  mv root "$drivers/root"
}

# Debian packages only AMD's shim.
build_intel_shim() {
  say "building Intel's shim from Mesa's source"
  read_debian_lists
  local url sum shim=src/intel/tools/libintel_noop_drm_shim.so
  read -r url _ _ sum < <(debian source --print-uris mesa | grep "orig\.tar\.xz' ")
  /usr/lib/apt/apt-helper -qq -o "APT::Sandbox::User=$(id -un)" \
    download-file "${url//\'/}" "$scratch/mesa.tar.xz" "$sum"
  mkdir mesa && tar -xf mesa.tar.xz -C mesa --strip-components=1
  {
    PATH=$drivers/env/bin:$PATH PKG_CONFIG_PATH=$prefix/lib/pkgconfig \
      meson setup mesa/build mesa --buildtype=plain --auto-features=disabled -Dexpat=enabled \
      -Dtools=drm-shim,intel -Dvulkan-drivers= -Dgallium-drivers= -Dplatforms= -Dopengl=false \
      -Dglx=disabled -Dzlib=enabled &&
      PATH=$drivers/env/bin:$PATH ninja -C mesa/build -j "$jobs" "$shim"
  } &>"$drivers/shim.log" || fail "Intel's shim did not build; see $drivers/shim.log"
  cp "mesa/build/$shim" "$driver_libraries"
}

# ensure_drivers VENDOR...
ensure_drivers() (
  local needs_shim=false
  if [[ " $* " == *" intel "* && ! -f $driver_libraries/libintel_noop_drm_shim.so ]]; then
    needs_shim=true
    ensure_toolchain tools/gpus/mesa.yml "$drivers/env"
  fi
  mkdir -p "$drivers"
  scratch=$(mktemp -d "$drivers/scratch.XXXXXX")
  trap 'rm -rf "$scratch"' EXIT
  cd "$scratch"
  if [ ! -d "$driver_libraries" ]; then fetch_drivers; fi
  if $needs_shim; then build_intel_shim; fi
)
