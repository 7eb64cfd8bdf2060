// The `ringlet` program. Its code is in libringlet, which it shares with the Python module.
#include "cli/entry.hpp"

int main(int count, char** words) { return ringlet_main(count, words); }
