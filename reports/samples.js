// Paints the label maps, spectrograms and pictures of the worst samples.
const GOLDEN_ANGLE = 137.5; // In degrees of hue. It keeps the colours of neighbouring classes apart.

for (const canvas of document.querySelectorAll("canvas[data-pixels]")) {
  const bytes = canvas.dataset.pixels.match(/../g).map((digits) => parseInt(digits, 16));
  const count = canvas.width * canvas.height;
  const channels = bytes.length / count;
  const context = canvas.getContext("2d");
  for (let i = 0; i < count; i++) {
    const [red, green = red, blue = red] = bytes.slice(i * channels, (i + 1) * channels);
    if (canvas.dataset.kind !== "labels") context.fillStyle = `rgb(${red} ${green} ${blue})`;
    else context.fillStyle = red === 0 ? "transparent" : `hsl(${(red - 1) * GOLDEN_ANGLE} 90% 50% / 60%)`;
    context.fillRect(i % canvas.width, Math.floor(i / canvas.width), 1, 1);
  }
}
