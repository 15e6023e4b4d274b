# The worksheet and the probe use other words, and give the same facts.
version: 1
env: benchmarks.held_out.envs:WithoutSolver
task: round-06
layers:
  - rules:
      source: |
        import re


        class NewKit(Rules):
            def filter_observation(self, observation, state):
                text = re.sub(
                    r"The probe in (bed \d) reads (\d+)%\.",
                    r"Soil moisture: \2 per cent, in \1.",
                    observation.text,
                )
                if text.startswith("The worksheet says"):
                    jobs = re.findall(r"(bed \d) to (\d+)%", text)
                    text = "Today's round\n" + "\n".join(
                        f"* {bed} wants {n} per cent" for bed, n in jobs
                    )
                return observation.model_copy(update={"text": text})
