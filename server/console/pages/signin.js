import { send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { t } from "../lib/i18n.js";
import { problemBox } from "../parts/widgets.js";

export const hostNotice = () =>
  h(
    "div.panel.signin",
    {},
    h("h1", {}, t("Sign in")),
    h("p.muted", {}, t("Sign in to the application that this page belongs to, then reload.")),
  );

export function signInForm() {
  const token = h("input", { type: "password", autocomplete: "off", required: true });
  const problem = problemBox();

  async function signIn() {
    const text = token.value.trim();
    const refused = new Error(t("That token is not valid."));
    if (!/^[ -~]+$/.test(text)) throw refused; // no header could carry it
    try {
      await send("POST", "api/session", null, { Authorization: `Bearer ${text}` });
    } catch (error) {
      throw error.status === 401 ? refused : error;
    }
    location.reload();
  }
  const form = h(
    "form.panel.signin",
    { onsubmit: (event) => (event.preventDefault(), problem.attempt(form, signIn)) },
    h("h1", {}, t("Sign in")),
    h("p.muted", {}, t("Paste your access token, or open the link that the server printed when it started.")),
    h("label.field", {}, h("span", {}, t("Access token")), token),
    problem.node,
    h("button.primary", {}, t("Sign in")),
  );
  return form;
}
