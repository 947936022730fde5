# Writes OUTPUT, a linker version script that exports the public API among the symbols of OBJECTS:
# the C API, and what lies in namespace andon itself. Every layer has a namespace inside that one.
execute_process(COMMAND ${NM} --portability --defined-only --extern-only ${OBJECTS}
  OUTPUT_VARIABLE table COMMAND_ERROR_IS_FATAL ANY)
# Inline functions are weak symbols, and are left out: their callers have copies of their own.
string(REGEX MATCHALL "\n((andon_|_ZNK?5andon)[^ ]+ [TDBR]|_ZT[ISV]N5andon[^ ]+ V)" symbols "${table}")
list(TRANSFORM symbols REPLACE "^\n([^ ]+) .$" "\\1")
list(FILTER symbols EXCLUDE REGEX "^_Z(T.)?NK?5andon(7support|2ir|7codegen|7runtime|6engine|5c_api)")
list(REMOVE_DUPLICATES symbols)
list(SORT symbols)
list(JOIN symbols ";\n    " listed)
file(WRITE ${OUTPUT} "{\n  global:\n    ${listed};\n  local:\n    *;\n};\n")
