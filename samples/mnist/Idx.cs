using System.Buffers.Binary;
using System.IO.Compression;

/// <summary>The shape is width, height and one channel. Pixels are from 0 to 1, image after image.</summary>
internal sealed record Images(int[] Shape, float[] Pixels, int[] Labels);

/// <summary>Images and labels in MNIST's IDX files. idx.py is the same in Python.</summary>
internal static class Idx
{
    /// <summary>Reads the part "train" or "t10k".</summary>
    public static Images ReadImages(string folder, string part)
    {
        var (sizes, pixels) = ReadFile(Path.Combine(folder, $"{part}-images-idx3-ubyte"), 3);
        var (_, labels) = ReadFile(Path.Combine(folder, $"{part}-labels-idx1-ubyte"), 1);
        return labels.Length != sizes[0]
            ? throw new InvalidDataException($"{folder} has {sizes[0]} {part} images but {labels.Length} labels")
            : new Images([sizes[2], sizes[1], 1], Array.ConvertAll(pixels, pixel => pixel / 255f), [.. labels]);
    }

    /// <summary>A file is 0, 0, 8 (for bytes) and its rank, then a big-endian size for each axis, then the data.</summary>
    private static (int[] Sizes, byte[] Data) ReadFile(string path, int rank)
    {
        var (data, start) = (ReadPlainOrGzip(path), 4 + (4 * rank));
        if (data.Length < start || data is not [0, 0, 8, ..] || data[3] != rank)
        {
            throw new InvalidDataException($"{path} is not an IDX file of bytes with rank {rank}");
        }

        int[] sizes = [.. Enumerable.Range(0, rank).Select(axis => BinaryPrimitives.ReadInt32BigEndian(data.AsSpan(4 + (4 * axis))))];
        return sizes.Min() < 1 || sizes.Aggregate(1.0, (product, size) => product * size) != data.Length - start
            ? throw new InvalidDataException($"{path} declares {string.Join(" x ", sizes)} bytes but has {data.Length - start}")
            : (sizes, data[start..]);
    }

    private static byte[] ReadPlainOrGzip(string path)
    {
        if (File.Exists(path))
        {
            return File.ReadAllBytes(path);
        }

        if (!File.Exists($"{path}.gz"))
        {
            throw new FileNotFoundException($"there is no {path}, with or without .gz");
        }

        try
        {
            using var file = new GZipStream(File.OpenRead($"{path}.gz"), CompressionMode.Decompress);
            using var data = new MemoryStream();
            file.CopyTo(data);
            return data.ToArray();
        }
        catch (InvalidDataException error)
        {
            throw new InvalidDataException($"{path}.gz is not a whole gzip file", error);
        }
    }
}
