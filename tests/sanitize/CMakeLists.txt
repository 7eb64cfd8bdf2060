# The program that scripts/sanitize runs.
add_executable(run_cases EXCLUDE_FROM_ALL run_cases.cpp)
ringlet_link_core(run_cases)
