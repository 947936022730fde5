# Fails when a file under FOLDERS includes one of the project's from outside ALLOWED and the public
# headers. Run it from the project's root. LAYER is for the message.
list(JOIN ALLOWED "|" choices)
list(JOIN ALLOWED "/, " listed)
list(TRANSFORM FOLDERS APPEND "/*.?pp" OUTPUT_VARIABLE patterns)
file(GLOB_RECURSE files RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${patterns})
foreach(path IN LISTS files)
  file(STRINGS ${path} lines REGEX "^ *# *include *(\"|<(support|ir|codegen|runtime|engine)/)")
  list(FILTER lines EXCLUDE REGEX "include *\"(andon|${choices})/[^.]")
  foreach(line IN LISTS lines)
    message(SEND_ERROR "${path}: ${line}: the ${LAYER} layer may include only ${listed}/")
  endforeach()
endforeach()
