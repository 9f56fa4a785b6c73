// Web storage, which a browser may refuse or fill up. The console works without it.

function store(area) {
  const attempt = (work) => {
    try {
      return work(window[area]);
    } catch {
      return null;
    }
  };
  return {
    get: (key) => attempt((items) => JSON.parse(items.getItem(`handrail:${key}`))),
    set: (key, value) => attempt((items) => items.setItem(`handrail:${key}`, JSON.stringify(value))),
    remove: (key) => attempt((items) => items.removeItem(`handrail:${key}`)),
  };
}

export const preferences = store("localStorage");
// Drafts may hold customers' details, so they go when the tab closes.
export const drafts = store("sessionStorage");
