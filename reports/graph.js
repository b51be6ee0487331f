// The graph: a row for each layer or folded module, in order, with the edges that skip rows on the left.
const openAt = (() => {
  const ROW = 30;
  const MOST_CHILDREN = 60;
  const PARTS_PER_RANGE = 25;
  const LANES = 7;
  const LANE_WIDTH = 7;
  const opened = new Set();
  let current = null;

  // The modules that hold a layer, outermost first: from its source, or else from its name.
  function pathOf(layer) {
    if (layer.module !== undefined) return layer.module.split(".").filter(Boolean);
    return layer.name.split("/").filter(Boolean).slice(0, -1);
  }
  const paths = layers.map(pathOf);

  // Neighbours with the same path so far are one module. A long list is cut into ranges.
  function group(begin, end, depth) {
    let parts = [];
    let row = begin;
    while (row < end) {
      const name = paths[row][depth];
      let next = row + 1;
      while (name !== undefined && next < end && paths[next][depth] === name) next++;
      if (next - row > 1) parts.push({ name, begin: row, end: next, parts: group(row, next, depth + 1) });
      else parts.push({ begin: row, end: next });
      row = next;
    }
    while (parts.length > MOST_CHILDREN) {
      parts = Array.from({ length: Math.ceil(parts.length / PARTS_PER_RANGE) }, (_, i) => {
        const some = parts.slice(PARTS_PER_RANGE * i, PARTS_PER_RANGE * (i + 1));
        return { name: `layers ${some[0].begin + 1} to ${some.at(-1).end}`, begin: some[0].begin, end: some.at(-1).end, parts: some };
      });
    }
    return parts;
  }
  const root = group(0, layers.length, 0);
  const visible = (parts, depth) => parts.flatMap((part) => [{ part, depth }, ...(opened.has(part) ? visible(part.parts, depth + 1) : [])]);

  function edges(rows) {
    const place = [];
    rows.forEach(({ part }, at) => {
      for (let row = part.begin; row < part.end; row++) place[row] = at;
    });
    const readers = new Map();
    layers.forEach((layer, row) => layer.from.forEach((from) => {
      if (place[from] < place[row]) readers.set(place[from], (readers.get(place[from]) ?? new Set()).add(place[row]));
    }));
    const busy = [];
    return [...readers].sort(([a], [b]) => a - b).map(([from, tos]) => {
      const last = [...tos].reduce((a, b) => Math.max(a, b));
      let lane = -1; // An edge to the next row needs no lane.
      if (last > from + 1) {
        lane = busy.findIndex((until) => until <= from);
        if (lane < 0) lane = busy.length < LANES ? busy.length : from % LANES; // All are taken, so they share.
        busy[lane] = Math.max(busy[lane] ?? 0, last);
      }
      const x = 50 - LANE_WIDTH * ((lane + 1) % LANES);
      return [...tos].map((to) => `M58 ${from * ROW + 20}H${x}V${to * ROW + 10}H58`).join("");
    }).join("");
  }

  function draw(focused) {
    const rows = visible(root, 0);
    const boxes = rows.map(({ part, depth }) => {
      const worst = layers.slice(part.begin, part.end).reduce((a, b) => (severity(b) > severity(a) ? b : a));
      const look = { class: `box severity-${severity(worst)}`, style: `margin-left:${depth * 10}px` };
      const label = (...texts) => [make("span", {}, ...texts), make("small", {}, status(worst))];
      if (!part.parts) {
        const here = part.begin === current ? { "aria-current": "true" } : {};
        const name = depth > 0 ? worst.name.split("/").at(-1) : worst.name;
        const op = worst.op && !name.startsWith(worst.op) ? ` ${worst.op}` : "";
        return make("a", { ...look, ...here, href: `#layer-${part.begin + 1}`, title: worst.name }, label(name, make("i", {}, op)));
      }
      const toggle = () => {
        if (opened.has(part)) opened.delete(part);
        else opened.add(part);
        draw(part);
      };
      return make("button", { ...look, onclick: toggle, "aria-expanded": opened.has(part) }, label(`${opened.has(part) ? "▾" : "▸"} ${part.name}`, make("i", {}, ` ${part.end - part.begin} layers`)));
    });
    byId("graph").replaceChildren(make("svg", { width: 58, height: rows.length * ROW, "aria-hidden": "true" }, make("path", { d: edges(rows) })), make("div", {}, boxes));
    const at = rows.findIndex(({ part }) => (focused ? part === focused : !part.parts && part.begin === current));
    if (focused) boxes[at].focus();
    else byId("graph").scrollTop = at * ROW - byId("graph").clientHeight / 2;
  }

  return (row) => {
    current = row;
    for (let parts = root; parts; ) {
      const part = parts.find(({ begin, end }) => begin <= row && row < end);
      if (part.parts) opened.add(part);
      parts = part.parts;
    }
    draw();
  };
})();
