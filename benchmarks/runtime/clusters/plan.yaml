# A planner whose steps all go to one worker.
entry: planner
agents:
  planner: {instructions: Plan the work., delegates: [worker]}
  worker: {description: "Given a length of time, waits that long and says so.", instructions: Do the task.}
limits: {parallel: "${STEPS}", tasks: 100_000}
