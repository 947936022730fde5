# Writes OUTPUT, the definition of support/embedded.hpp for the text files in FILES.
set(text "#include \"support/embedded.hpp\"\n#include \"support/strings.hpp\"\n")
string(APPEND text "std::string_view andon::support::embedded_file(std::string_view path) {\n")
foreach(path IN LISTS FILES)
  file(READ ${path} content)
  string(APPEND text "  if (path == \"${path}\") return R\"embedded(${content})embedded\";\n")
endforeach()
string(APPEND text "  fail(ErrorKind::internal, \"internal error: no embedded file \", path);\n}\n")
file(WRITE ${OUTPUT} "${text}")
