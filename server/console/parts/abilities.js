// "What this assistant can do": the tools that this user may call, kept current.
import { get } from "../lib/api.js";
import { h, redraw } from "../lib/dom.js";
import { t } from "../lib/i18n.js";
import { poll } from "../lib/poll.js";
import { risk } from "../lib/words.js";
import { alert, badge, problemBox } from "./widgets.js";

function approvalOf({ approval, approval_rule: rule }) {
  if (approval === "never") return null;
  if (approval === "always") return h("small", {}, t("Always needs approval"));
  return h("small", {}, rule ? [t("Needs approval if"), " ", h("code", {}, rule)] : t("May need approval"));
}

const ability = (tool) =>
  h(
    "li",
    {},
    h("header", {}, h("code", {}, tool.name), badge(risk(tool.risk))),
    tool.description && h("p", {}, tool.description),
    approvalOf(tool),
  );

export function abilities(flow, signal) {
  const [body, problem] = [h("div.stack"), problemBox()];
  async function load() {
    const { tools, unavailable } = await get("api/tools", { flow: flow.name });
    redraw(body, [tools, unavailable], () => [
      unavailable.map(({ error }) => alert(h("strong", {}, t("Some tools are unavailable."), " "), error)),
      tools.length
        ? h("ul.abilities", {}, tools.map(ability))
        : h("p.muted", {}, t("No tools are open to you.")),
    ]);
  }
  poll(signal, 20, load, problem.report);
  return [problem.node, body];
}
