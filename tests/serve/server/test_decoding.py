import numpy as np
import pytest

import bdq
from bdq.serve.server.decoding import read_rows

PIXEL = np.dtype("u1")


@pytest.mark.parametrize("value", [0.5, -1, 256, np.nan])
def test_a_number_that_is_no_pixel_is_not_rounded_or_wrapped(value):
    assert read_rows("image", [0.0, 255.0], b"", PIXEL, (1, 2)).tolist() == [[0, 255]]
    with pytest.raises(bdq.InputError, match="whole numbers from 0 to 255"):
        read_rows("image", [0.0, value], b"", PIXEL, (1, 2))
