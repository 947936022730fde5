# Creates the toolchain that ./dev uses. It is sourced there, and needs $root, $toolchain and $prefix.
# shellcheck shell=bash disable=SC2154

download() {
  if command -v curl >/dev/null; then
    curl --fail --silent --show-error --location --output "$2" "$1"
  elif command -v wget >/dev/null; then
    wget --quiet --output-document "$2" "$1"
  else
    fail "downloading $1 needs curl or wget"
  fi
}

# Sets $installer to a program that creates conda environments.
find_installer() {
  for installer in micromamba mamba conda "$toolchain/micromamba"; do
    if command -v "$installer" >/dev/null; then return; fi
  done
  say "downloading micromamba"
  local url=https://github.com/mamba-org/micromamba-releases/releases/latest/download/micromamba-linux-64
  download "$url" "$scratch/micromamba" && download "$url.sha256" "$scratch/sum" ||
    fail "micromamba could not be downloaded; put micromamba, mamba or conda on the PATH"
  grep -q "$(sha256sum <"$scratch/micromamba" | cut -d ' ' -f 1)" "$scratch/sum" ||
    fail "the downloaded micromamba does not match its checksum"
  install "$scratch/micromamba" "$installer"
}

# Each environment keeps a copy of the file that it was made from.
is_current() { cmp -s "$root/$1" "$toolchain/${1##*/}"; }

# create_environment FILE FOLDER
create_environment() {
  local verb=update stamp=$toolchain/${1##*/}
  # Without the stamp, whatever is there is left from a run that was cut short.
  if [ ! -f "$stamp" ]; then verb=create && rm -rf "$2"; fi
  find_installer
  say "installing the packages of $1 into $2"
  MAMBA_ALWAYS_YES=true CONDA_ALWAYS_YES=true \
    "$installer" env "$verb" --prefix "$2" --file "$root/$1" >&2
  cp "$root/$1" "$stamp"
  # Packages keep their files' old dates, so Ninja would not notice that they changed.
  if [ "$2" = "$prefix" ]; then rm -f "$root"/build*/{CMakeCache.txt,build.ninja,.ninja_log}; fi
}

# Each of these three leaves volk's files somewhere under $scratch/volk. None needs root.
volk_from_apt() {
  command -v apt-get >/dev/null || return
  local own_lists=(-o "Dir::State::Lists=$scratch/lists" -o "Dir::Cache=$scratch/cache")
  mkdir -p "$scratch/lists/partial" "$scratch/cache"
  (
    cd "$scratch" || exit
    apt-get download -qq libvulkan-volk-dev ||
      { apt-get "${own_lists[@]}" update -qq && apt-get "${own_lists[@]}" download -qq libvulkan-volk-dev; }
  ) &>/dev/null && dpkg-deb --extract "$scratch"/libvulkan-volk-dev*.deb "$scratch/volk"
}

volk_from_sdk() {
  local folder
  for folder in "${VULKAN_SDK:-/usr}"/include{,/volk,/Volk}; do
    if [ -f "$folder/volk.c" ]; then cp "$folder"/volk.[ch] "$scratch/volk" && return; fi
  done
  return 1
}

volk_from_upstream() {
  local sum=8ffd0e81e29688f4abaa39e598937160b098228f37503903b10d481d4862ab85
  download https://github.com/zeux/volk/archive/refs/tags/vulkan-sdk-1.3.296.0.tar.gz "$scratch/volk.tgz" &&
    sha256sum --check --quiet <<<"$sum  $scratch/volk.tgz" >&2 &&
    tar -xzf "$scratch/volk.tgz" -C "$scratch/volk"
}

# conda-forge's package of that name is GNU Radio's library, not Vulkan's loader.
fetch_volk() {
  say "fetching volk"
  mkdir -p "$scratch/volk" "$toolchain/volk"
  volk_from_apt || volk_from_sdk || volk_from_upstream ||
    fail "volk could not be fetched; copy the Vulkan SDK's volk.h and volk.c into $toolchain/volk"
  find "$scratch/volk" \( -name copyright -o -name LICENSE.md \) -exec cp {} "$toolchain/volk/copyright" \;
  # volk.c comes last, since it marks the folder as complete.
  find "$scratch/volk" -name volk.h -exec cp {} "$toolchain/volk" \;
  find "$scratch/volk" -name volk.c -exec cp {} "$toolchain/volk" \;
  [ -f "$toolchain/volk/volk.c" ] || fail "the volk that was fetched has no volk.c"
}

# ensure_toolchain FILE FOLDER
ensure_toolchain() (
  # A link is another checkout's toolchain, and that checkout keeps it up to date.
  if [ -L "$root/.toolchain" ] && [ -d "$2" ]; then return; fi
  if is_current "$1" && [ -f "$toolchain/volk/volk.c" ]; then return; fi
  [ "$(uname -sm)" = "Linux x86_64" ] ||
    fail "this toolchain is for Linux on x86-64; docs/contributing.md shows a plain CMake build"

  mkdir -p "$toolchain"
  exec 9>"$toolchain/lock"
  if command -v flock >/dev/null; then flock 9; fi
  scratch=$(mktemp -d "$toolchain/scratch.XXXXXX")
  trap 'rm -rf "$scratch"' EXIT
  if ! is_current "$1"; then create_environment "$@"; fi
  if [ ! -f "$toolchain/volk/volk.c" ]; then fetch_volk; fi
)
