// The network explorer: one graph, or the differences, by region and by edge frequency.

(function () {
  const root = document.getElementById("explorer");
  if (!root) return;
  const { regions, layouts, graphs } = JSON.parse(root.querySelector("script").textContent);
  const [graph, region, layout, frequency] = ["graph", "region", "layout", "frequency"].map((name) =>
    root.querySelector(`[name=${name}]`),
  );
  const RADIUS = 205;

  function createSvgElement(name, attributes, text = "") {
    const element = document.createElementNS("http://www.w3.org/2000/svg", name);
    for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
    element.textContent = text;
    return element;
  }

  const truncateLabel = (name) => (name.length > 19 ? `${name.slice(0, 11)}…${name.slice(-7)}` : name);

  function drawEdge(edge, positions, curvature) {
    const [[x1, y1], [x2, y2]] = [positions[edge.source], positions[edge.target]];
    const controlScale = 1 - curvature * (0.15 + Math.hypot(x2 - x1, y2 - y1) / RADIUS / 2.4);
    const [x, y] = [((x1 + x2) / 2) * controlScale, ((y1 + y2) / 2) * controlScale];
    const group = createSvgElement("g", { stroke: edge.color, fill: edge.color, opacity: 0.75 });
    const line = { d: `M${x1} ${y1}Q${x} ${y} ${x2} ${y2}`, fill: "none", "stroke-width": edge.width };
    group.append(createSvgElement("path", edge.weight < 0 ? { ...line, "stroke-dasharray": "5 3" } : line));
    if (edge.directed) {
      const angle = (Math.atan2(y2 - y, x2 - x) * 180) / Math.PI;
      const transform = `translate(${x2} ${y2})rotate(${angle})`;
      group.append(createSvgElement("path", { d: "M-4 0l-7 2.6v-5.2z", transform }));
    }
    return group;
  }

  function drawNode(index, [x, y], isSelected, isLinked) {
    const fill = isSelected || isLinked ? "#1c2530" : "#b3bcc6";
    const node = createSvgElement("circle", { class: "node", cx: x, cy: y, r: isSelected ? 6.5 : 3.5, fill });
    node.append(createSvgElement("title", {}, regions[index]));
    node.addEventListener("click", () => {
      region.value = isSelected ? "" : index;
      renderExplorer();
    });
    return node;
  }

  function drawLabel(index, [x, y], isRadial) {
    const angle = isRadial ? (Math.atan2(y, x) * 180) / Math.PI + (x < 0 ? 180 : 0) : 0;
    const position = { x: x < 0 ? -9 : 9, y: 4, transform: `translate(${x} ${y})rotate(${angle})` };
    const attributes = { ...position, "text-anchor": x < 0 ? "end" : "start" };
    return createSvgElement("text", attributes, truncateLabel(regions[index]));
  }

  function createEdgeRow(edge) {
    const row = document.createElement("tr");
    row.insertCell().textContent = `${regions[edge.source]} ${edge.directed ? "→" : "—"} ${regions[edge.target]}`;
    for (const value of [edge.weight, edge.frequency]) {
      const cell = row.insertCell();
      cell.dataset.value = value ?? "";
      cell.textContent = value?.toFixed(2) ?? "";
    }
    return row;
  }

  function renderExplorer() {
    const selectedIndex = region.value === "" ? null : Number(region.value);
    const edges = graphs[graph.value].edges.filter(
      (edge) =>
        (edge.frequency ?? 1) >= frequency.value &&
        (selectedIndex === null || edge.source === selectedIndex || edge.target === selectedIndex),
    );
    const { points, isCircular } = layouts[layout.value];
    const positions = points.map(([x, y]) => [RADIUS * x, -RADIUS * y]);
    const linkedIndices = new Set(edges.flatMap((edge) => [edge.source, edge.target]));
    const labeledIndices =
      isCircular && regions.length <= 90 ? regions.keys() : linkedIndices.size <= 24 ? linkedIndices : [];
    root.querySelector("svg").replaceChildren(
      ...edges.map((edge) => drawEdge(edge, positions, isCircular ? 0.8 : 0)),
      ...positions.map((position, index) =>
        drawNode(index, position, index === selectedIndex, linkedIndices.has(index)),
      ),
      ...Array.from(labeledIndices, (index) => drawLabel(index, positions[index], isCircular)),
    );
    root.querySelector("tbody").replaceChildren(...edges.map(createEdgeRow));
    for (const heading of root.querySelectorAll("th")) heading.ariaSort = null;
    root.querySelector("output").textContent = `${Number(frequency.value).toFixed(2)}: ${edges.length} shown`;
  }

  const halfWidth = RADIUS + Math.max(65, 15 + 6.6 * Math.max(...regions.map((name) => truncateLabel(name).length)));
  root.querySelector("svg").setAttribute("viewBox", `${-halfWidth} ${-halfWidth} ${2 * halfWidth} ${2 * halfWidth}`);
  graph.append(...graphs.map(({ name }, index) => new Option(name, index)));
  layout.append(...layouts.map(({ name }, index) => new Option(name, index)));
  const options = regions.map((name, index) => new Option(name, index));
  region.append(...options.sort((a, b) => collator.compare(a.text, b.text)));
  root.querySelector(".controls").addEventListener("input", renderExplorer);
  root.hidden = false;
  renderExplorer();
})();
