"""Submits a job over gRPC and watches it finish, with nothing but stubs generated from the contract.

From the root of the repository:

    pip install grpcio-tools
    mkdir stubs
    python -m grpc_tools.protoc -Iapi/proto --python_out=stubs --grpc_python_out=stubs api/proto/muster/v1/*.proto
    PYTHONPATH=stubs python examples/python/submit.py 127.0.0.1:7411 echo hello
"""

import argparse
import os
import sys
import uuid

import grpc
from muster.v1 import job_pb2, muster_pb2, muster_pb2_grpc

ENDINGS = ("succeeded", "failed", "cancelled")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("server", help="any replica, as HOST:PORT")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    user = [("muster-user", os.environ.get("USER", "anonymous"))]

    with grpc.insecure_channel(arguments.server) as channel:
        muster = muster_pb2_grpc.MusterStub(channel)
        # Watching from before the submission means that no event can be missed.
        index = muster.ListEvents(muster_pb2.ListEventsRequest(limit=1)).index
        job = job_pb2.JobSpec(command=arguments.command, roles=[job_pb2.Role(gpus=1)], directory=os.getcwd())
        request = muster_pb2.SubmitRequest(request_id=str(uuid.uuid4()), job=job, environment=dict(os.environ))
        job_id = muster.Submit(request, metadata=user).id

        for response in muster.Watch(muster_pb2.WatchRequest(from_index=index + 1, job=job_id)):
            for event in response.events:
                print(f"job {job_id}: {event.message}", flush=True)
            if any(event.kind in ENDINGS for event in response.events):
                break
        for chunk in muster.Logs(muster_pb2.LogsRequest(job=job_id)):
            sys.stdout.buffer.write(chunk.data)
        return 0 if muster.GetJob(muster_pb2.GetJobRequest(id=job_id)).state == job_pb2.JOB_STATE_SUCCEEDED else 1


if __name__ == "__main__":
    sys.exit(main())
