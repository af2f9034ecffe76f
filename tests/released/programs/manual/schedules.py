# docs/schedules.md:6
from minigrad import optim, schedule

s = schedule.Cosine(0.5, num_iters=2)
assert s.current == 0.5  # advances nothing
assert [s.step(), s.step(), s.step()] == [0.5, 0.25, 0.0]

optimizer = optim.AdamW(schedule.warmup(schedule.Cosine(1e-3, num_iters=9_500, hold=True), steps=500))

# docs/schedules.md:38
warmed = schedule.warmup(schedule.Exponential(0.8, gamma=0.5), steps=2)
assert [warmed.step() for _ in range(4)] == [0.4, 0.8, 0.8, 0.4]

# docs/schedules.md:48
config = s.to_config()
assert config == {"kind": "cosine", "initial_lr": 0.5, "num_iters": 2, "min_lr": 0.0, "hold": False}
assert s.to_record() == {"kind": "cosine", "version": 1, "steps": 3}

fresh = schedule.from_config(config)
fresh.load_record(s.to_record())
fresh.load_bytes(s.to_bytes())
s.save("schedule.h5")
fresh.load("schedule.h5")
assert fresh.step() == s.copy().step()

# docs/schedules.md:68
class Harmonic(schedule.Schedule):
    def __init__(self, start):
        self.start = start

    def rate(self, i):
        return self.start / (1 + i)


assert schedule.from_config(Harmonic(0.1).to_config()).step() == 0.1
