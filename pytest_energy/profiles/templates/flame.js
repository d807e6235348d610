for (const graph of document.querySelectorAll(".flame")) {
  const boxes = [...graph.querySelectorAll(".box")];
  graph.addEventListener("click", (event) => {
    const chosen = event.target.closest("button")?.parentElement;
    for (const box of chosen ? boxes : []) {
      box.classList.toggle("zoomed", box.contains(chosen));
      box.classList.toggle("hidden", !box.contains(chosen) && !chosen.contains(box));
    }
  });
  graph.addEventListener("mouseover", (event) => {
    if (event.target.title) graph.querySelector(".pointed").textContent = event.target.title;
  });
  graph.querySelector("input").addEventListener("input", (event) => {
    const wanted = event.target.value.toLowerCase();
    let share = 0;
    for (const box of boxes) {
      const found = wanted !== "" && box.firstChild.title.toLowerCase().includes(wanted);
      box.classList.toggle("found", found);
      if (found && !box.parentElement.closest(".found")) share += Number(box.dataset.share);
    }
    graph.querySelector("output").textContent = wanted && `${(100 * share).toFixed(1)}% found.`;
  });
}
