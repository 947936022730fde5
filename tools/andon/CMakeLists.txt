find_package(CLI11 REQUIRED)

add_executable(andon_command arguments.cpp check.cpp commands.cpp job.cpp main.cpp status_line.cpp)
target_link_libraries(andon_command PRIVATE andon::andon CLI11::CLI11 Threads::Threads)
set_target_properties(andon_command PROPERTIES OUTPUT_NAME andon EXPORT_NAME command)
# CLI11 takes far longer to optimise than to run.
set_source_files_properties(arguments.cpp PROPERTIES COMPILE_OPTIONS -O0)
