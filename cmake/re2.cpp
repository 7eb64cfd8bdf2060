// Stands for RE2's compiled library: what matching needs, as one file. The macros part the
// file-local names that would clash. A build on the system's libraries links the real one.
// clang-format off
#include <re2/bitstate.cc>
#include <re2/compile.cc>
#include <re2/parse.cc>
#include <re2/prog.cc>
#include <re2/re2.cc>
#include <re2/regexp.cc>
#include <re2/stringpiece.cc>
#include <re2/perl_groups.cc>
#include <re2/unicode_casefold.cc>
#include <re2/unicode_groups.cc>
#include <re2/nfa.cc>
#define ExtraDebug onepass_debug
#include <re2/onepass.cc>
#undef ExtraDebug
#define ExtraDebug dfa_debug
#include <re2/dfa.cc>
#include <re2/simplify.cc>
#include <re2/tostring.cc>
#include <util/rune.cc>
#include <util/strutil.cc>
