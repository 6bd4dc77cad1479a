// Notes where the rules were when they crashed or ran out of time, for `warpenv check` (check/isolation.py).
// It is a library of its own, armed only in the child process that plays the rules.
// The compiler is given MOST_TRACES and MOST_FRAMES.
#include <execinfo.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

// In memory that the parent shares. A trace holds return addresses up to its first zero.
struct LastWords {
  int64_t signal_number, num_traces;
  void* traces[MOST_TRACES][MOST_FRAMES];
};

static LastWords* words;
static char spare_stack[1 << 16];  // the usual one may have overflowed

static void note_signal(int signal_number) {
  // The timer's signal repeats, since one look at an endless loop does not show which lines belong to it.
  const bool repeats = signal_number == SIGPROF;
  if (!repeats) memset(words, 0, sizeof *words);
  words->signal_number = signal_number;
  backtrace(words->traces[words->num_traces++], MOST_FRAMES);
  if (!repeats || words->num_traces == MOST_TRACES) _exit(1);
}

static void note_exit(int status, void*) {
  memset(words, 0, sizeof *words);
  backtrace(words->traces[words->num_traces++], MOST_FRAMES);
  fflush(stdout);
  _exit(status);  // the other exit handlers are the parent's business
}

extern "C" void warpenv_arm(LastWords* shared_words) {
  words = shared_words;
  prctl(PR_SET_PDEATHSIG, SIGKILL);  // never outlive the parent
  signal(SIGINT, SIG_IGN);           // Ctrl-C is for the parent, which then kills this process

  void* frame;
  backtrace(&frame, 1);  // the first call loads the unwinder, which a handler must not do
  stack_t stack = {spare_stack, 0, sizeof spare_stack};
  sigaltstack(&stack, nullptr);

  struct sigaction action = {};
  action.sa_handler = note_signal;
  action.sa_flags = SA_ONSTACK;
  sigfillset(&action.sa_mask);  // a damaged stack may fault the handler too, which then ends the process
  const int fatal[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGABRT, SIGPROF, SIGALRM};
  for (int signal_number : fatal) sigaction(signal_number, &action, nullptr);
  on_exit(note_exit, nullptr);
}
