using System.Runtime.InteropServices;

namespace CNTK.Bridge;

/// <summary>
/// Frees the data behind wrappers that a program drops without disposing. The collector sees only a few bytes for
/// each and would let gigabytes pile up, so this counts the real sizes and asks for collections itself.
/// The caller holds the GIL, which is the only lock.
/// </summary>
internal sealed class ByteBudget
{
    // Small enough that new data lands in memory that is still in the processor's cache, which saves more than
    // the extra collections of the young generations cost.
    private const long Allowance = 8 << 20;
    private const long FullSweepAllowance = 64 << 20;

    // What the objects around the data take, so that tiny values are counted too.
    private const long Overhead = 1024;

    private readonly HashSet<Lease> leases = [];
    private readonly Queue<Lease> dead = new();
    private long liveBytes;
    private long deadBytes;
    private long sweepAt = Allowance;
    private long fullSweepAt = FullSweepAllowance;

    /// <summary>Arranges for the resource to be disposed some time after its owner becomes unreachable.</summary>
    public Lease Lend(object owner, IDisposable resource, long bytes)
    {
        if (liveBytes > sweepAt)
        {
            Sweep(generation: 1);

            // A wrapper that lived long enough to reach the oldest generation needs a full collection.
            if (liveBytes > fullSweepAt)
            {
                Sweep(generation: 2);
                fullSweepAt = (2 * liveBytes) + FullSweepAllowance;
            }

            sweepAt = liveBytes + Allowance;
        }

        var lease = new Lease(GCHandle.Alloc(owner, GCHandleType.Weak), resource, bytes + Overhead);
        leases.Add(lease);
        liveBytes += lease.Bytes;

        // Freeing only as much as was just taken lets the allocator reuse the memory. Given megabytes at once,
        // it may return them to the system and then fault every page in again.
        FreeDownTo(Math.Min(deadBytes - lease.Bytes, Allowance));
        return lease;
    }

    /// <summary>Stops counting a resource. Returning a lease again does nothing.</summary>
    public void Return(Lease lease)
    {
        if (leases.Remove(lease))
        {
            liveBytes -= lease.Bytes;
            lease.Owner.Free();
        }
    }

    private void Sweep(int generation)
    {
        GC.Collect(generation);
        foreach (Lease lease in leases.Where(lease => lease.Owner.Target is null).ToList())
        {
            Return(lease);
            dead.Enqueue(lease);
            deadBytes += lease.Bytes;
        }
    }

    private void FreeDownTo(long bytes)
    {
        while (deadBytes > Math.Max(bytes, 0))
        {
            // The books are settled first, because disposing runs Python code, which may hand the GIL on.
            Lease lease = dead.Dequeue();
            deadBytes -= lease.Bytes;
            lease.Resource.Dispose();
        }
    }

    internal sealed class Lease(GCHandle owner, IDisposable resource, long bytes)
    {
        public GCHandle Owner { get; } = owner;

        public IDisposable Resource { get; } = resource;

        public long Bytes { get; } = bytes;
    }
}
