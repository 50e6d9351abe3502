"""The episodes in tests/golden/lerobot, which lerobot wrote. Each frame shows its step's number in black and white."""

import numpy as np

LENGTHS = (6, 3, 9)
FPS = 10
TOP, WRIST = "observation.images.top", "observation.images.wrist"
SIZE = (64, 64)


def frame(number):
    """Eight bars, the low bit first."""
    bars = (255 * (number >> np.arange(8) & 1)).astype(np.uint8).repeat(SIZE[1] // 8)
    return np.ascontiguousarray(np.broadcast_to(bars[None, :, None], (*SIZE, 3)))


def number_in(pixels):
    return int((np.asarray(pixels)[SIZE[0] // 2, 4::8, 0] > 127) @ (1 << np.arange(8)))


def task_of(number):
    return "open the drawer" if number < 12 else "ferme le tiroir à clé"


def step(number):
    return {
        TOP: frame(number),
        WRIST: frame(100 + number),
        "action": np.array([number, -number / 4], np.float32),
        "action.gripper": np.array([number % 2], np.int64),
        "observation.pose": np.full((2, 3), number, np.float32),
        "note": f"step {number}",
        "task": task_of(number),
    }


def episodes():
    """The steps of each episode."""
    starts = np.cumsum([0, *LENGTHS]).tolist()
    return [[step(number) for number in range(start, start + length)] for start, length in zip(starts, LENGTHS)]  # noqa: B905


def rlds_episodes():
    """The same steps, as an RLDS dataset names and nests them."""
    return [
        {
            "steps": [
                {
                    "observation": {"images": {"top": own[TOP], "wrist": own[WRIST]}, "pose": own["observation.pose"]},
                    "action": own["action"],
                    "is_last": own is steps[-1],
                    "language_instruction": own["task"].encode(),
                }
                for own in steps
            ],
            "episode_metadata": {"file_path": f"run-{number}.h5"},
        }
        for number, steps in enumerate(episodes())
    ]
