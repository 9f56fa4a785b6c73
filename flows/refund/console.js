// How this flow looks in the web console. See docs/console.md.

export const examples = [
  "Order A-1001 arrived cracked.",
  "Order A-1002 never came.",
  "Where is order A-1003?",
];

const WORDS = {
  en: { total: "Total", refunded: "Refunded", parcel: "Parcel" },
  zh: { total: "金额", refunded: "已退款", parcel: "运单号" },
};

function orderCard(order, { h, language }) {
  const words = WORDS[language];
  const money = new Intl.NumberFormat(language, { minimumFractionDigits: 2 }).format;
  const tile = (label, value) => h("div", {}, h("dt", {}, label), h("dd", {}, value));
  return h(
    "div.stack",
    {},
    h("header", {}, h("h3", {}, order.item), h("span.badge.info", {}, order.order_id)),
    h(
      "dl.tiles",
      {},
      tile(words.total, money(order.total)),
      tile(words.refunded, money(order.refunded)),
      tile(words.parcel, order.tracking),
    ),
  );
}

export const renderers = { "order.lookup": orderCard };
