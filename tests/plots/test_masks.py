import numpy as np

from rtloc.plots.masks import MaskPicture


def test_masks_of_a_long_recording_keep_their_place_in_a_bounded_picture():
    frames = 20_000
    ramp, picture = np.arange(frames)[None, None] / frames, MaskPicture()
    for block in np.array_split(ramp, 69, axis=2):
        picture.add(block)
    columns = np.concatenate(picture._columns, axis=2).ravel()
    assert 1000 <= len(columns) <= 2000
    np.testing.assert_allclose(columns, (np.arange(len(columns)) + 0.5) / len(columns), atol=1e-3)
