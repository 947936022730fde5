/* Andon's version, for C and C++. docs/compatibility.md says what a new one may change. */
#ifndef ANDON_VERSION_H
#define ANDON_VERSION_H

/* The version of these headers. The build reads it from here. */
#define ANDON_VERSION_MAJOR 0
#define ANDON_VERSION_MINOR 1
#define ANDON_VERSION_PATCH 0
#define ANDON_VERSION_STRING "0.1.0"

/* Versions as numbers that compare: #if ANDON_VERSION >= ANDON_MAKE_VERSION(0, 1, 0) */
#define ANDON_MAKE_VERSION(major, minor, patch) ((major) * 1000000 + (minor) * 1000 + (patch))
#define ANDON_VERSION \
  ANDON_MAKE_VERSION(ANDON_VERSION_MAJOR, ANDON_VERSION_MINOR, ANDON_VERSION_PATCH)

#ifdef __cplusplus
extern "C" {
#endif

/* The version of the library that is loaded, which may be later than that of the headers. */
int andon_version(void);
const char* andon_version_string(void);

#ifdef __cplusplus
}

namespace andon {
inline int version() { return andon_version(); }
inline const char* version_string() { return andon_version_string(); }
}  // namespace andon
#endif

#endif
