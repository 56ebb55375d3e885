// The parts of the scheduler's JSON that the page reads. The files in proto/hotpin/v1 say what they mean.

interface Status { members: Member[]; functions: Fn[] }

interface Member {
  name: string; tier: string; state: string; pid: number; leader: boolean; address: string;
  threads: { id: number; kind: string; utilization: number }[];
  warnings: string[];
  resources?: Resources;
}

interface Resources { cpus: number; memory_bytes: number; shared_cpus: number[]; gpus: Gpu[]; window?: { cpus: number[] } }

interface Gpu { id: string; model: string; state: string; memory_bytes: number; memory_used_bytes?: number; utilization?: number }

interface Fn {
  name: string; version: number; state: string; error: string; queued: number; running: number;
  replicas: Replica[]; steps: string[]; unmet: number; limit: string; recent?: Sample; oldest_job_seconds: number;
  split: VersionSummary[];
}

interface VersionSummary { version: number; share: number; replicas: number; calls: number; errors: number; p50_seconds: number; p99_seconds: number }

interface Replica {
  node: string; thread: number; state: string; pid: number; version: number;
  cpus: number[]; gpus: string[]; gpu_share: number; memory_bytes: number;
}

interface Sample {
  time: string; calls_per_second: number; errors_per_second: number; p50_seconds: number; p99_seconds: number;
  queued: number; running: number; replicas: number; oldest_job_seconds: number;
}

interface Activity { samples: Sample[]; failures: { time: string; code: string; message: string }[]; dag?: Dag | null }

interface Dag { steps: Step[]; result: string }

interface Step { name: string; function: string; inputs: { step?: string; argument?: number }[] }

interface Explanation {
  function: string; policy: string; measured: string[]; replicas: number; wanted: number; reason: string; limit: string; next: string;
}

interface LogPage { lines: { time: string; node: string; thread: number; text: string }[]; cursor: string }

interface ClusterEvent { time: string; kind: string; function: string; member: string; reason: string; acked_by: string[] }

interface Nodes { pools: Pool[]; nodes: Machine[] }

interface Pool {
  name: string; provider: string; state: string; nodes: number; pending: number;
  min_nodes: number; max_nodes: number; spend: number; max_spend: number; reason: string;
}

interface Machine { name: string; size: string; state: string; reason: string; since: string; gone: boolean }

type JobState = "waiting" | "running" | "succeeded" | "failed" | "cancelled";

interface Job {
  id: string; function: string; state: JobState; attempts: number; error: string; code: string; scheduler: string;
  method?: string; submitted?: string; due?: string; ended?: string; expires?: string; arguments_kept: boolean;
}

interface JobDetail extends Job { traceback: string; arguments: { keyword: string; size: number; text: string }[] }

interface JobPage { jobs: Job[]; cursor: string }

interface JobCount extends Record<JobState, number> { function: string }

interface JobsChanged { changed: number; skipped: number; cursor: string }

interface Problem { detail: string; code: string; step?: string; exception?: { traceback?: string } }
