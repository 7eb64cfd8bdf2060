// The command's entry point, which libringlet exports.
#pragma once

extern "C" [[gnu::visibility("default")]] int ringlet_main(int count, const char* const* words);
