"""Learn image patches from one photograph, denoise another, and save denoised.png.

scikit-learn reads its photographs with Pillow, which matplotlib installs.
"""

import argparse

import numpy as np
from matplotlib import pyplot
from sklearn.datasets import load_sample_image
from sklearn.feature_extraction.image import extract_patches_2d, reconstruct_from_patches_2d

from zfree_fast import GaussianMRF, ProductOfExperts, plot

SIDE, NOISE_STD = 6, 25.0

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--patches", type=int, default=40_000)
parser.add_argument("--epochs", type=int, default=20)
options = parser.parse_args()

train = load_sample_image("china.jpg").mean(axis=2)
patches = extract_patches_2d(train, (SIDE, SIDE), max_patches=options.patches, random_state=0)
patches = patches.reshape(-1, SIDE**2)
clean = load_sample_image("flower.jpg").mean(axis=2)[100:330, 200:430]
noisy = clean + np.random.default_rng(0).normal(0, NOISE_STD, clean.shape)

settings = {"method": "denoising_score_matching", "noise_std": NOISE_STD, "random_state": 0}
experts = ProductOfExperts(2 * SIDE**2, expert="student", solver="minibatch", **settings)
experts.set_params(n_iter=options.epochs)
images = {"noisy": noisy}
for name, model in {"Gaussian": GaussianMRF(**settings), "Student experts": experts}.items():
    rows = model.fit(patches).denoise(extract_patches_2d(noisy, (SIDE, SIDE)).reshape(-1, SIDE**2))
    images[name] = reconstruct_from_patches_2d(rows.reshape(-1, SIDE, SIDE), clean.shape)

figure, axes = pyplot.subplots(1, 4, figsize=(16, 4.2), layout="constrained")
for ax, (name, image) in zip(axes, images.items(), strict=False):
    title = f"{name}: PSNR {10 * np.log10(255**2 / np.mean((image - clean) ** 2)):.1f} dB"
    ax.imshow(image, cmap="gray", vmin=0, vmax=255)
    ax.set(title=title, xticks=[], yticks=[])
    print(title)
plot.filters(experts, ax=axes[3])
figure.savefig("denoised.png", dpi=100)
print("Saved denoised.png")
