# An autoscaling Ray cluster on AWS with spot workers. From this folder: ray up cluster.yaml
# docs/clusters.md has the steps, and says what has been tested.
cluster_name: slsweep
max_workers: 16
upscaling_speed: 2.0
idle_timeout_minutes: 3
auth_mode: token

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: rayproject/ray:2.61.0-py312-cpu
  container_name: slsweep
  run_options:
    - --ulimit nofile=65536:65536
    - --env AWS_REGION=us-west-2 # the region of your bucket; without it, us-east-1 is assumed

head_node_type: head
available_node_types:
  head: # on demand, since it runs the driver; it computes nothing
    resources: { CPU: 0 }
    node_config:
      InstanceType: m7i.xlarge
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: { VolumeSize: 200 }
  spot: # with AVX-512, which the kernels use
    min_workers: 0
    max_workers: 16
    resources: {}
    node_config:
      InstanceType: c7i.8xlarge
      InstanceMarketOptions: { MarketType: spot }
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: { VolumeSize: 140 }

file_mounts:
  /home/ray/slsweep-source: .
rsync_exclude: ["**/.git", "**/.venv", "**/results", "**/__pycache__"]

setup_commands:
  - pip install -c /home/ray/slsweep-source/constraints.txt "/home/ray/slsweep-source[cluster]"
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - RAY_USAGE_STATS_REPORT_URL= ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
