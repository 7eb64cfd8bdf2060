// A model's profile as data, which each form of report is made from.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "gpu/traffic.hpp"
#include "runtime/profile.hpp"
#include "tools/console.hpp"
#include "tools/json.hpp"
#include "tools/profile/workload.hpp"

namespace ringlet::tools {

// Of one run.
struct Cost {
  double seconds = 0;
  runtime::Work work;

  Cost& operator+=(const Cost& other) {
    seconds += other.seconds;
    work += other.work;
    return *this;
  }
};

struct ProfiledStep {
  size_t index = 0;  // As `compile --emit steps` numbers it.
  const runtime::Step* step = nullptr;
  int64_t calls = 0;
  std::string shapes;
  Cost cost;
  int64_t iterations = 0;
};

struct ProfiledKernel {
  std::string_view name;
  int64_t calls = 0;
  Cost cost;
};

// All the ONNX nodes of one type, without their bodies.
struct ProfiledOperator {
  std::string_view op_type;
  int64_t nodes = 0;
  Cost cost;
};

// A step that stands for several ONNX nodes is charged to the first.
struct ProfiledNode {
  const ir::Origin* origin = nullptr;
  size_t parent = 0;           // The body that it is in.
  std::vector<size_t> bodies;  // Its own.
  std::vector<size_t> steps;   // Those charged to it, as positions in the profile.
  ir::Origins fused;           // The other nodes that its steps stand for.
  int64_t iterations = 0;      // Of the loops that it became, over all the times that they ran.
  Cost own, total;             // Without and with its bodies.
};

struct ProfiledBody {
  std::string name;  // Of the attribute that holds it. Empty for the main graph.
  size_t owner = 0;  // The node with that attribute.
  std::vector<size_t> nodes;
  Cost total;
};

// Has only what ran, in the program's order, and lasts no longer than the model.
struct Profile {
  size_t runs = 0;
  double run_seconds = 0;  // Of a run that nothing watches.
  int64_t weight_bytes = 0;
  int64_t input_bytes = 0;
  std::optional<gpu::Traffic> traffic;  // Of one run, on a GPU.
  std::vector<ProfiledStep> steps;
  std::vector<ProfiledKernel> kernels;
  std::vector<ProfiledOperator> operators;
  std::vector<ProfiledNode> nodes;
  std::vector<ProfiledBody> bodies;  // The main graph is first.

  const Cost& total() const { return bodies.front().total; }
};

// Fills in the kernels, the operators, the nodes and the bodies, from the steps.
void roll_up(Profile& profile);

struct ProfileTable {
  // The numbers come first, since a model's names may be of any length.
  using Row = std::array<std::string, 6>;
  Row heading;
  std::vector<Row> rows;
};

// A table shows its `max_rows` slowest rows.
std::vector<ProfileTable> tables_of(const Profile& profile, size_t max_rows);
std::vector<std::string> summary_of(const Profile& profile);  // Sentences.
void print_table(const ProfileTable& table, Console& console);
void print_profile(const Profile& profile, size_t max_rows, Console& console);
void add_to_json(const Profile& profile, Json& report);
// One HTML page that needs no other file.
std::string profile_page(const Profile& profile, std::string_view title,
                         std::string_view conditions);
std::string describe_cost(double seconds);  // "40 ns", "81.2 us"
std::string describe_step(const ProfiledStep& profiled);
std::string subject_of(const ProfiledNode& node);  // With the nodes that are fused into it.
std::string title_of(const ir::Origin& node);      // MatMul "/fc1/MatMul"

// Runs the model once more, and gives its timeline in the Trace Event Format.
std::string trace_run(Workload& workload, const runtime::WorkCounter& counts, Console& console);

}  // namespace ringlet::tools
