# A training job of three pods, each with two H100s. Try: gputop fit --demo -f examples/job.yaml
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  namespace: research
spec:
  parallelism: 3
  completions: 3
  template:
    spec:
      restartPolicy: Never
      nodeSelector:
        nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
          effect: NoSchedule
      containers:
        - name: train
          image: registry.example/train:1
          resources:
            limits:
              cpu: 8
              memory: 64Gi
              nvidia.com/gpu: 2
