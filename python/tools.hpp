// The settings that a tool takes, and the report that it gives.
#pragma once

#include "arrays.hpp"
#include "gil.hpp"

namespace ringlet::python {

struct Report {
  const char* json() const { return ringlet_report_json(handle.get()); }
  nb::str text() const {
    const char* text = ringlet_report_text(handle.get());
    return to_str({text, std::strlen(text)}, "backslashreplace");
  }

  nb::list inputs() const {
    nb::list values;
    while (const RingletResult* input = ringlet_report_input(handle.get(), values.size())) {
      values.append(to_python(input));
    }
    return values;
  }

  template <RingletStatus (*Write)(const RingletReport*, const char*)>
  void write(const nb::bytes& path) const {
    without_gil([&, name = path.c_str()] { return Write(handle.get(), name); });
  }

  Owned<RingletReport, ringlet_report_free> handle;
};

class Settings {
 public:
  // `texts` holds pairs of a str and bytes. `inputs` maps bytes to what prepare_input() gives.
  Settings(const nb::list& texts, const nb::dict& inputs) {
    RingletSettings* settings = nullptr;
    check(ringlet_settings_create(&settings));
    handle_.reset(settings);
    for (const nb::handle pair : texts) {
      check(ringlet_settings_set(settings, nb::cast<const char*>(pair[0]),
                                 nb::cast<nb::bytes>(pair[1]).c_str()));
    }
    Loans loans;
    for (const auto [name, value] : inputs) {
      check(ringlet_settings_set_input(settings, nb::cast<nb::bytes>(name).c_str(),
                                       loans.lend_prepared(value)));
    }
    ringlet_settings_set_interrupt(settings, SignalWatch::poll, &watch_);
  }
  Settings(const Settings&) = delete;
  Settings& operator=(const Settings&) = delete;

  // Each tool's last two parameters are the settings and the place for its report.
  template <class Tool, class... Arguments>
  Report run(Tool tool, Arguments... arguments) {
    RingletReport* report = nullptr;
    without_gil([&] { return tool(arguments..., handle_.get(), &report); });
    return {Owned<RingletReport, ringlet_report_free>(report)};
  }

 private:
  Owned<RingletSettings, ringlet_settings_free> handle_;
  SignalWatch watch_;
};

}  // namespace ringlet::python
