"""The programs that are timed, one for each framework. Worker.cs is the one for C#.

Each takes a job folder (see `Workload.write_job`) and a device, builds its model and then answers requests.
A request is a line "FIRST COUNT": do the job's task for COUNT batches, starting at batch FIRST and wrapping
round, then wait for the device. The answer is a line "done SECONDS RESULT". The result is the last step's
loss per sample in training, and otherwise the `checksum` of the model's output. reading.py describes the
readers' steps and results.

If the task is "series", step N has a job of its own in the subfolder N. Reading that job is not timed;
building its graph and getting its first result are.
"""
