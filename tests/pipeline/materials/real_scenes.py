"""Real colour scenes, with model-labelled outlines of their materials as x y x y … in pixels."""

import cv2
import numpy as np

import prismd
from prismd.evaluation.metrics import Truth
from tests.pipeline.materials.reference import ANGLES

OUTLINES = {
    "jcpd15": {
        "red brick": [
            "111 0 428 0 428 24 380 24 333 35 333 96 411 95 411 152 330 160 326 292 272 290"
            " 269 210 232 204 229 262 186 260 186 186 146 182 146 172 106 170 107 106 147 104"
            " 147 44 111 41"
        ],
        "green brick": [
            "428 0 628 0 626 68 671 68 669 128 621 134 618 262 569 266 570 213 517 215 517 276"
            " 469 283 470 226 419 229 416 296 370 303 326 292 330 160 411 152 411 95 333 96"
            " 333 35 380 24 428 24"
        ],
        "yellow brick": [
            "146 182 186 186 186 260 229 262 232 204 269 210 272 290 326 292 370 303 416 296"
            " 419 229 470 226 469 283 517 276 517 215 570 213 569 266 618 262 621 134 668 131"
            " 660 330 643 540 105 540 103 420 143 424 143 366 106 360 106 294 146 294",
            "629 8 676 4 674 66 627 68",
        ],
        "pink brick": [
            "117 44 147 46 147 104 116 100",
            "114 173 146 175 146 294 111 291",
            "110 364 143 367 143 424 109 419",
        ],
    },
    "lmmse1": {
        "green sweet": ["112 622 214 555 232 562 310 668 262 722 222 680 182 694"],
        "pink sweet": ["145 738 190 696 226 680 328 842 314 872 248 902 232 892"],
        "orange ring": [
            "466 580 490 515 535 468 590 454 665 470 725 515 754 590 742 670 690 728 630 745"
            " 560 732 520 680 476 634"
        ],
        "cake": [
            "282 745 320 675 375 632 430 622 480 645 530 700 566 765 566 825 520 870 440 902"
            " 370 890 326 845"
        ],
        "kiwi": ["262 895 320 882 430 902 528 912 522 975 488 1050 420 1046 330 1014 264 962"],
        "strawberry": [
            "523 885 570 830 622 746 672 740 722 810 724 860 685 915 620 940 550 935 525 918"
        ],
        "melon": [
            "1050 238 1075 231 1104 244 1135 370 1168 470 1215 600 1250 770 1272 935 1150 962"
            " 1000 955 880 942 802 908 900 645 965 455 1010 340"
        ],
        "berry": [
            "283 420 296 388 328 377 360 388 372 415 355 455 325 470 293 455",
            "401 495 420 466 450 461 480 475 492 505 475 532 445 544 413 528",
            "126 540 140 512 172 503 198 520 206 555 175 580 150 586 131 570",
        ],
        "jelly cube": ["255 497 375 461 405 510 426 565 428 608 312 648 292 636 268 570"],
    },
}
OTHER = {
    "orange ring": ["556 600 565 545 600 514 645 528 672 580 664 635 625 666 580 655"],
    "melon": [
        "1092 520 1112 496 1134 520 1134 560 1116 576 1096 560",
        "995 700 1005 660 1028 651 1042 672 1030 715 1010 728",
        "1125 715 1140 692 1156 705 1157 750 1142 766 1130 750",
        "944 520 960 504 990 520 988 546 955 538",
    ],
}
"""What lies within a material's outline, and is not of it."""
DOUBTFUL = {
    "jelly cube": [
        "352 460 420 356 526 424 500 480 455 562 420 548",
        "172 490 262 422 320 470 255 500 272 620 200 545",
    ]
}
"""What counts neither way."""


def filled(outlines, shape):
    mask = np.zeros(shape, np.uint8)
    for outline in outlines:
        cv2.fillPoly(mask, [np.array(outline.split(), np.int32).reshape(-1, 2)], 1)
    return mask > 0


def analysed(folder):
    """(angles, rows, columns, RGB) from 0 to 1, and NaN where clipped."""
    counts = np.array([cv2.imread(str(folder / f"{a:03}.png"))[..., ::-1] for a in ANGLES], "f4")
    return np.where(counts < 255, counts / 255, np.float32(np.nan))


def images_of(analysed):
    """R, G and B, and green's P1, P2 and DoLP."""
    result = prismd.stokes(analysed)
    polarisation = (each[..., 1] for each in (result.p1, result.p2, result.dolp))
    return np.array([*np.moveaxis(result.s0 / 2, 2, 0), *polarisation])


def prior_at(analysed, y, x):
    """Of the square of 16 px around a point."""
    a, b, c, d = mean = np.nanmean(analysed[:, y - 8 : y + 8, x - 8 : x + 8], (1, 2))
    p1, p2 = ((a - c) / (a + c))[1], ((b - d) / (b + d))[1]
    return np.r_[mean.mean(0), p1, p2, np.hypot(p1, p2)]


def truth_of(scene, name, images, shrunk=1):
    """Clipped pixels don't count, nor does a margin of 3 px in the full-size scene."""
    shape = np.multiply(images.shape[1:], shrunk)
    own = filled(OUTLINES[scene][name], shape) & ~filled(OTHER.get(name, []), shape)
    near = cv2.dilate((own | filled(DOUBTFUL.get(name, []), shape)).view("u1"), np.ones((7, 7)))
    own, near = (shrink(each.astype("f4"), shrunk) for each in (own, near))
    valid = np.isfinite(images).all(0)
    return Truth((own > 0.9) & valid, (near < 0.1) & valid)


def shrink(image, factor):
    rows, columns = np.array(image.shape[:2]) // factor
    whole = image[: rows * factor, : columns * factor]
    return cv2.resize(whole, (columns, rows), interpolation=cv2.INTER_AREA)


def colour_angle(images, target, blur_px):
    """The baseline: the chord between the blurred RGB's direction and the target's, negated."""
    rgb = np.dstack(list(np.nan_to_num(images[:3])))
    rgb = cv2.GaussianBlur(rgb, (0, 0), blur_px) if blur_px else rgb
    rgb /= np.linalg.norm(rgb, axis=2, keepdims=True) + 1e-9
    return -np.linalg.norm(rgb - np.float32(target[:3] / np.linalg.norm(target[:3])), axis=2)
