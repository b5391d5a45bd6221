// Uses a page of `anyshape explore` as a reader would, and leaves what it saw in the element #seen.
// test_explore.py puts it after the page's own script, and sets NODE to a node's name.
{
  const all = (selector) => [...document.querySelectorAll(selector)];
  const texts = (selector) => all(selector).map((node) => node.textContent);
  const cells = (selector) =>
    all(selector).map((row) => [...row.children].map((c) => c.textContent));
  const click = (node) => node.dispatchEvent(new MouseEvent("click", {bubbles: true}));
  const open = (tab) => click(document.getElementById(`tab-${tab}`));
  const type = (input, value, event) => {
    input.value = value;
    input.dispatchEvent(new Event(event, {bubbles: true}));
  };
  const stage = (name) => click(all(".stage .label").find((node) => node.textContent === name));
  const boxes = () =>
    Object.fromEntries(
      all(".box").map((box) => [box.textContent.split(":")[0], box.getBBox().height]),
    );

  const seen = {errors: [], markup: 0, chosen: {}};
  addEventListener("error", (event) => seen.errors.push(event.message));
  try {
    seen.title = document.title;
    seen.stages = texts(".stage .label");
    stage("fuse-ops");
    [seen.added, seen.removed] = [texts(".added code"), texts(".removed code")];

    type(document.getElementById("search"), NODE, "input");
    type(document.getElementById("search"), NODE, "change");
    seen.footer = texts("footer")[0];
    for (const name of seen.stages) {
      stage(name);
      seen.chosen[name] = [...new Set(texts("main .chosen"))];
      seen.markup += all("b").length;
    }
    for (const tab of ["graph", "heap", "memory", "kernels"]) {
      open(tab);
      seen.chosen[tab] = all("main .chosen").length;
      seen.markup += all("b").length;
    }
    seen.kernels = cells("tbody tr");

    open("graph");
    seen.graph = cells(".list .node");
    seen.dominator = texts(".dominator .gutter");
    click(all(".list .value").find((node) => !node.matches(".chosen")));
    seen.clicked = texts("footer code")[0];

    open("heap");
    seen.heap = cells("tbody tr");
    open("memory");
    seen.arena = [texts(".figure strong")[0]];
    seen.boxes = boxes();
    type(all(".size input")[0], "1024", "input");
    seen.arena.push(texts(".figure strong")[0]);

    open("passes");
    stage(seen.stages.at(-1));
    const list = all(".list")[0];
    seen.rows = {built: all(".row").length, in_all: list.scrollHeight / 22};
    list.scrollTop = list.scrollHeight / 2;
    list.dispatchEvent(new Event("scroll"));
    const {top, bottom} = all(".rows")[0].getBoundingClientRect();
    seen.rows.covers = top <= list.offsetTop && bottom >= list.offsetTop + list.clientHeight;
  } catch (error) {
    seen.errors.push(error.stack);
  }
  const output = Object.assign(document.createElement("pre"), {id: "seen"});
  output.textContent = encodeURIComponent(JSON.stringify(seen));
  document.body.append(output);
}
