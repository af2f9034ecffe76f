// Each image holds all its snapshots in data-weights and data-change. The controls choose which one shows.
for (const section of document.querySelectorAll(".weights")) {
  const slider = section.querySelector('input[type="range"]');
  if (!slider) continue;
  const change = section.querySelector('input[type="checkbox"]');
  const button = section.querySelector("button");
  const output = section.querySelector("output");
  let timer = null;

  const show = () => {
    const view = change.checked ? "change" : "weights";
    output.textContent = `step ${output.dataset.steps.split(" ")[slider.value]}`;
    for (const image of section.querySelectorAll("img")) image.src = image.dataset[view].split(" ")[slider.value];
    for (const caption of section.querySelectorAll("figcaption span")) caption.textContent = caption.dataset[view];
  };
  const stop = () => {
    clearInterval(timer);
    timer = null;
    button.textContent = "Play";
  };
  const advance = () => {
    slider.stepUp();
    show();
    if (slider.value === slider.max) stop();
  };
  const play = () => {
    if (slider.value === slider.max) slider.value = 0;
    show();
    button.textContent = "Pause";
    timer = setInterval(advance, 300);
  };

  slider.addEventListener("input", () => {
    stop();
    show();
  });
  change.addEventListener("change", show);
  button.addEventListener("click", () => (timer === null ? play() : stop()));
}
