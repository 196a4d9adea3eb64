// Show a figure only once its image has loaded: figures of a user's images are not embedded, and
// the directory "pictures" may not have been copied with the page. A click enlarges the image.
const imageDialog = document.getElementById("image-dialog");
for (const figure of document.querySelectorAll(".report-image")) {
  const image = figure.querySelector("img");
  const updateVisibility = () => (figure.hidden = !image.naturalWidth);
  image.complete ? updateVisibility() : image.addEventListener("load", updateVisibility);
  figure.querySelector("button").addEventListener("click", () => {
    Object.assign(imageDialog.querySelector("img"), { src: image.src, alt: image.alt });
    imageDialog.showModal();
  });
}
