#include "andon/version.h"

int andon_version() { return ANDON_VERSION; }
const char* andon_version_string() { return ANDON_VERSION_STRING; }
