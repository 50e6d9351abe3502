// Holding back Ctrl-C and its kin for the length of a call.
//
// Python's `signal.signal` could do it too, but would drop the handlers that other native libraries have installed.
#include <signal.h>

#include <array>
#include <atomic>

#include "python/support.h"

namespace bale::python {
namespace {

struct Signal {
  int number;
  struct sigaction own_action = {};
  bool is_held = false;
  std::atomic<bool> has_arrived = false;
};

// Those whose handlers commonly raise an exception.
std::array<Signal, 4> signals{{{SIGINT}, {SIGTERM}, {SIGALRM}, {SIGUSR1}}};
bool is_holding = false;

// A second one gets through, so that a call that hangs can still be stopped.
void note_arrival(int number) {
  for (Signal& signal : signals) {
    if (signal.number == number && signal.has_arrived.exchange(true)) {
      signal.has_arrived = false;
      sigaction(number, &signal.own_action, nullptr);
      raise(number);
    }
  }
}

struct HeldSignals {
  HeldSignals() {
    is_holding = true;
    struct sigaction noting = {};
    noting.sa_handler = note_arrival;
    noting.sa_flags = SA_RESTART;
    for (Signal& signal : signals) {
      sigaction(signal.number, nullptr, &signal.own_action);
      signal.is_held = signal.own_action.sa_handler != SIG_DFL && signal.own_action.sa_handler != SIG_IGN;
      if (signal.is_held) sigaction(signal.number, &noting, nullptr);
    }
  }
  HeldSignals(const HeldSignals&) = delete;

  ~HeldSignals() {
    for (Signal& signal : signals) {
      if (signal.is_held) sigaction(signal.number, &signal.own_action, nullptr);
      if (signal.has_arrived.exchange(false)) raise(signal.number);
    }
    is_holding = false;
  }
};

// Only for the main thread, since no other is ever interrupted.
nb::object call_uninterrupted(const nb::callable& function) {
  if (is_holding) return function();
  const HeldSignals held;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();  // One that came just before must not land inside.
  return function();
}

}  // namespace

void bind_interrupts(nb::module_& module) { module.def("call_uninterrupted", call_uninterrupted); }

}  // namespace bale::python
