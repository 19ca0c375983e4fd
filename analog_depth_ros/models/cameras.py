"""DA3's camera encoder and decoder.

Both use nine numbers for a camera: its position, its orientation (xyzw) in the world, and its
vertical and horizontal field of view.
"""

import torch
from scipy.spatial.transform import Rotation
from torch import Tensor, nn
from torch.nn import functional as F

from analog_depth_ros.models.layers import Block, Mlp


def invert(pose: Tensor) -> Tensor:
    """(..., 3 or 4, 4) -> (..., 3, 4)."""
    rotation = pose[..., :3, :3].mT
    return torch.cat([rotation, -rotation @ pose[..., :3, 3:]], -1)


def rotation_matrix(quaternion: Tensor) -> Tensor:
    """(..., 4) xyzw of any length -> (..., 3, 3)."""
    unit = F.normalize(quaternion, dim=-1)[..., None, :]
    axes = torch.eye(3, dtype=unit.dtype, device=unit.device).expand(*unit.shape[:-2], 3, 3)
    twice = 2 * torch.cross(unit[..., :3], axes, dim=-1)
    return (axes + unit[..., 3:] * twice + torch.cross(unit[..., :3], twice, dim=-1)).mT


class CameraEncoder(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.pose_branch = Mlp(9, width // 2, width)
        self.token_norm = nn.LayerNorm(width)
        self.trunk = nn.Sequential(*(Block(width, heads=16, eps=1e-5) for _ in range(4)))
        self.trunk_norm = nn.LayerNorm(width)

    def forward(self, camera_from_world: Tensor, intrinsics: Tensor, shape: torch.Size) -> Tensor:
        """(B, V, 3 or 4, 4), (B, V, 3, 3) and the pictures' (H, W) -> (B, V, C)."""
        pose = invert(camera_from_world)
        rotations = Rotation.from_matrix(pose[..., :3].flatten(0, 1).numpy(force=True))
        xyzw = pose.new_tensor(rotations.as_quat()).reshape(*pose.shape[:2], 4)
        xyzw = torch.where(xyzw[..., 3:] < 0, -xyzw, xyzw)
        fov = 2 * torch.atan(pose.new_tensor(shape) / 2 / intrinsics[..., [1, 0], [1, 0]])
        x = self.pose_branch(torch.cat([pose[..., 3], xyzw, fov], -1).to(self.token_norm.weight))
        tokens: Tensor = self.trunk_norm(self.trunk(self.token_norm(x)))
        return tokens


class CameraDecoder(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.backbone = nn.Sequential(
            nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
        )
        self.fc_t = nn.Linear(width, 3)
        self.fc_qvec = nn.Linear(width, 4)
        self.fc_fov = nn.Sequential(nn.Linear(width, 2), nn.ReLU())

    def forward(self, tokens: Tensor, shape: torch.Size) -> tuple[Tensor, Tensor]:
        """(B, V, 2C) -> camera_from_world (B, V, 3, 4) and intrinsics (B, V, 3, 3), in fp32."""
        x = self.backbone(tokens)
        rotation, position = rotation_matrix(self.fc_qvec(x).float()), self.fc_t(x).float()
        half = torch.stack([position.new_full((), side / 2) for side in shape[::-1]])
        focal = half / (self.fc_fov(x).float().flip(-1) / 2).tan().clamp(min=1e-6)
        intrinsics = torch.diag_embed(F.pad(focal, (0, 1), value=1.0))
        intrinsics[..., :2, 2] = half
        return invert(torch.cat([rotation, position[..., None]], -1)), intrinsics
