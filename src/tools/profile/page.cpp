// A profile as one HTML page: a flame view of bodies, nodes and steps, and the tables.
//
// A model's text goes only into elements and attributes, escaped. The script reads it from there.
#include "tools/describe.hpp"
#include "tools/profile/profile.hpp"

namespace ringlet::tools {
namespace {

constexpr size_t max_page_rows = 200;
// Of the whole run. It bounds the page at 20,000 frames a row.
constexpr double min_drawn_share = 5e-5;

constexpr std::string_view page_style = R"(
:root { color-scheme: light dark; font: 14px/1.45 system-ui, sans-serif }
body { margin: 24px 32px }
h1 { font-size: 20px; margin: 0; overflow-wrap: anywhere }
p { margin: 6px 0 }
input { font: inherit; width: 22em; margin: 10px 12px 10px 0 }
#detail { min-height: 3em; white-space: pre-wrap; overflow-wrap: anywhere }
.frame { flex: none; overflow: hidden }
.frame > div { display: flex }
.frame > span { display: block; font-size: 12px; line-height: 24px; text-indent: 5px; color: #111;
  white-space: nowrap; overflow: hidden; cursor: pointer; background: hsl(var(--hue) 70% 76%);
  box-shadow: inset -1px -1px Canvas }
.frame > .body { background: #cdd3da }
.frame > span:hover { filter: brightness(1.12) }
.frame > .dim { opacity: .25 }
.zoomed { width: 100% !important }
.narrowed > :not(.zoomed) { display: none }
details { margin: 14px 0 }
summary { font-weight: 600; cursor: pointer }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
td, th { padding: 1px 8px; text-align: right; white-space: nowrap; vertical-align: top }
td:last-child, th:last-child { text-align: left; white-space: pre-wrap; overflow-wrap: anywhere }
tr:nth-child(even) { background: #8881 }
)";

constexpr std::string_view page_script = R"(
const flame = document.getElementById("flame"), detail = document.getElementById("detail");
flame.onmouseover = ({target}) => { if (target.title) detail.textContent = target.title; };
flame.onclick = ({target}) => {
  if (!target.title) return;
  for (const each of flame.querySelectorAll("div")) each.classList.remove("zoomed", "narrowed");
  for (let frame = target.parentNode; frame.parentNode !== flame; frame = frame.parentNode.parentNode) {
    frame.classList.add("zoomed");
    frame.parentNode.classList.add("narrowed");
  }
};
document.getElementById("find").oninput = ({target}) => {
  const text = target.value.toLowerCase();
  for (const label of flame.querySelectorAll("span")) {
    label.classList.toggle("dim", !label.title.toLowerCase().includes(text));
  }
};
)";

std::string as_html(std::string_view text) {
  std::string html;
  for (const char c : text) {
    const bool is_markup = c == '<' || c == '>' || c == '&' || c == '"';
    html += is_markup ? fmt::format("&#{};", static_cast<int>(c)) : std::string(1, c);
  }
  return html;
}

// Frames of one kind share a colour.
int hue_of(std::string_view kind) {
  unsigned hash = 0;
  for (const unsigned char c : kind) hash = hash * 31 + c;
  return static_cast<int>(hash * 47 % 360);
}

// Each frame is as wide as its share of the one above it. They are in running order.
class Flame {
 public:
  explicit Flame(const Profile& profile) : profile_(profile), whole_(profile.total().seconds) {}

  std::string draw() {
    add_body(profile_.bodies.front(), whole_);
    return std::move(html_);
  }

 private:
  // `kind` is empty for a body.
  template <class AddChildren>
  void add_frame(const std::string& label, std::string_view kind, const std::string& detail,
                 double seconds, double parent, const AddChildren& add_children) {
    if (seconds < min_drawn_share * whole_) return;
    const auto percent = [&](double of) { return of > 0 ? 100 * seconds / of : 100; };
    html_ += fmt::format(
        R"(<div class="frame" style="width:{:.4f}%"><span {} title="{}&#10;{}, {:.1f}% of the run{}">{}</span><div>)",
        percent(parent),
        kind.empty() ? R"(class="body")" : fmt::format(R"(style="--hue:{}")", hue_of(kind)),
        as_html(label), describe_cost(seconds), percent(whole_), as_html(detail), as_html(label));
    add_children();
    html_ += "</div></div>\n";
  }

  void add_body(const ProfiledBody& body, double parent) {
    const std::string label = body.name.empty() ? "main graph" : printable(body.name);
    add_frame(label, "", "", body.total.seconds, parent, [&] {
      for (const size_t node : body.nodes) add_node(profile_.nodes[node], body.total.seconds);
    });
  }

  void add_node(const ProfiledNode& node, double parent) {
    const double seconds = node.total.seconds;
    const std::string detail =
        node.iterations > 0 ? ", " + counted(node.iterations, "iteration") : "";
    add_frame(subject_of(node), node.origin->op_type, detail, seconds, parent, [&] {
      for (const size_t body : node.bodies) add_body(profile_.bodies[body], seconds);
      for (const size_t step : node.steps) add_step(profile_.steps[step], seconds);
    });
  }

  void add_step(const ProfiledStep& step, double parent) {
    const std::string_view kernel = runtime::name_of(*step.step);
    add_frame(fmt::format("{} {}", kernel, step.shapes), kernel,
              fmt::format(", step {}, {}", step.index, counted(step.calls, "call")),
              step.cost.seconds, parent, [] {});
  }

  const Profile& profile_;
  double whole_;
  std::string html_;
};

std::string table_as_html(const ProfileTable& table, bool is_open) {
  const auto row_of = [](const ProfileTable::Row& row, std::string_view tag) {
    std::string html = "<tr>";
    for (const std::string& cell : row) html += fmt::format("<{0}>{1}</{0}>", tag, as_html(cell));
    return html + "</tr>\n";
  };
  std::string html =
      fmt::format("<details{}><summary>By {}</summary><table>\n{}", is_open ? " open" : "",
                  table.heading.back(), row_of(table.heading, "th"));
  for (const ProfileTable::Row& row : table.rows) html += row_of(row, "td");
  return html + "</table></details>\n";
}

}  // namespace

std::string profile_page(const Profile& profile, std::string_view title,
                         std::string_view conditions) {
  constexpr size_t longest_open_table = 25;
  std::string tables;
  for (const ProfileTable& table : tables_of(profile, max_page_rows)) {
    tables += table_as_html(table, table.rows.size() <= longest_open_table);
  }
  return fmt::format(R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>Profile of {0}</title><style>{1}</style></head>
<body><h1>Profile of {0}</h1>
<p>{2}. {3}</p>
<input id="find" type="search" placeholder="Find a node or a kernel" aria-label="Find">
Click a frame to zoom in, and one above it to zoom out.
<div id="flame">{4}</div>
<p id="detail"></p>
{5}<script>{6}</script></body></html>
)",
                     as_html(title), page_style, as_html(conditions),
                     join(summary_of(profile), " "), Flame(profile).draw(), tables, page_script);
}

}  // namespace ringlet::tools
