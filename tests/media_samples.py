"""Small pictures and recordings."""

import io

import av
import numpy as np
import PIL.Image

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)


def picture_file(format, mode="RGB", pixels=PIXELS, **options):
    file = io.BytesIO()
    PIL.Image.fromarray(pixels).convert(mode).save(file, format, **options)
    return file.getvalue()


def video_file(*, has_sound):
    """Five frames of 32 by 16 that grow brighter."""
    file = io.BytesIO()
    with av.open(file, "w", "mp4") as container:
        video = container.add_stream("mpeg4", 10, width=32, height=16)
        sound = container.add_stream("aac", 8000, layout="stereo") if has_sound else None
        for i in range(5):
            container.mux(video.encode(av.VideoFrame.from_ndarray(np.full((16, 32, 3), 50 * i, np.uint8))))
        container.mux(video.encode())
        if sound:
            frame = av.AudioFrame.from_ndarray(np.zeros((2, 4096), np.float32), "fltp", "stereo")
            frame.sample_rate = 8000
            container.mux(sound.encode(frame) + sound.encode())
    return file.getvalue()
