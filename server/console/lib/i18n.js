// The English text is its own key. zh.js holds the Chinese.
import { own } from "./json.js";
import { preferences } from "./storage.js";
import { chinese } from "./zh.js";

export const language = (preferences.get("language") ?? navigator.language).startsWith("zh") ? "zh" : "en";

export function switchLanguage() {
  preferences.set("language", language === "zh" ? "en" : "zh");
  location.reload();
}

export function t(english, values = {}) {
  const text = (language === "zh" && own(chinese, english)) || english;
  return text.replace(/\{(\w+)\}/g, (_, name) => values[name]);
}
